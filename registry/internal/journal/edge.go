package journal

import (
	"fmt"

	"golang.org/x/mod/sumdb/tlog"
)

// knownHashes is a part of the tree, by stored hash index.
type knownHashes map[int64]tlog.Hash

func (k knownHashes) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	out := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		h, ok := k[index]
		if !ok {
			return nil, fmt.Errorf("the tree's hash %d is not on its edge", index)
		}
		out[i] = h
	}
	return out, nil
}

// add appends the entry at index, and returns the hashes that it completes.
func (k knownHashes) add(index int64, entry []byte) ([]tlog.Hash, error) {
	hashes, err := tlog.StoredHashes(index, entry, k)
	for i, h := range hashes {
		k[tlog.StoredHashCount(index)+int64(i)] = h
	}
	return hashes, err
}

// edgeOf returns a tree's root, and the hashes along its right edge, which are all that an append needs.
func edgeOf(size int64, from tlog.HashReader) (root tlog.Hash, edge knownHashes, err error) {
	edge = knownHashes{}
	root, err = tlog.TreeHash(size, tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) {
		hashes, err := from.ReadHashes(indexes)
		for i, h := range hashes {
			edge[indexes[i]] = h
		}
		return hashes, err
	}))
	return root, edge, err
}
