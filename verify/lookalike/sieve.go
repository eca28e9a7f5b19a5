package lookalike

import "encoding/binary"

// Sketches hold words that are too many for a [Words] in memory, as bytes that may lie in a file.
// They mean something only to the process that made them.
type Sketches []byte

// Append adds a word: its alphabet, the number of its keys, the keys, its length and its bytes.
func (s Sketches) Append(word string) Sketches {
	p := newProbe(spelling(word))
	keys := p.filedUnder()
	s = append(binary.LittleEndian.AppendUint32(s, alphabet(p.coreRunes)), byte(len(keys)))
	for _, key := range keys {
		s = binary.LittleEndian.AppendUint32(s, key)
	}
	return append(binary.AppendUvarint(s, uint64(len(word))), word...)
}

// A Sieve keeps, of the sketched words, those that some given words resemble. For the given words,
// its [Words.Check] then answers as if it had been given all.
type Sieve struct {
	Words
	wanted map[uint32][]wish
	// hints has a bit for each wanted key, which spares most keys the map.
	hints [1 << 12]uint64
}

type wish struct {
	query
	by *probe
}

// NewSieve returns a sieve for words that are about to be checked.
func NewSieve(words []string) *Sieve {
	s := &Sieve{wanted: map[uint32][]wish{}}
	for _, word := range words {
		p := newProbe(spelling(word))
		for _, q := range p.queries() {
			s.wanted[q.key] = append(s.wanted[q.key], wish{q, p})
			at, bit := s.hint(q.key)
			*at |= bit
		}
	}
	return s
}

func (s *Sieve) hint(key uint32) (at *uint64, bit uint64) {
	key = scramble(key) >> 14
	return &s.hints[key/64], 1 << (key % 64)
}

// Sift reads whole sketches.
func (s *Sieve) Sift(sketches Sketches) {
	for len(sketches) > 0 {
		letters, keys := binary.LittleEndian.Uint32(sketches), sketches[5:5+4*int(sketches[4])]
		size, n := binary.Uvarint(sketches[5+len(keys):])
		sketches = sketches[5+len(keys)+n:]
		if word := sketches[:size]; s.wants(word, letters, keys) {
			s.Add(string(word))
		}
		sketches = sketches[size:]
	}
}

func (s *Sieve) wants(word []byte, letters uint32, keys []byte) bool {
	var known *probe
	for ; len(keys) > 0; keys = keys[4:] {
		key := binary.LittleEndian.Uint32(keys)
		if at, bit := s.hint(key); *at&bit == 0 {
			continue
		}
		for _, w := range s.wanted[key] {
			if !w.admits(letters) {
				continue
			}
			if known == nil {
				known = newProbe(spelling(string(word)))
			}
			if compare(w.by, &known.term).level != "" {
				return true
			}
		}
	}
	return false
}
