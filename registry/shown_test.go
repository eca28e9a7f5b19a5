package registry

import (
	"fmt"
	"testing"
)

func TestWhatWasShownIsKeptByMachineAndBounded(t *testing.T) {
	s := newFixture(t).Reviews.shown
	show := func(machine string, shown map[subject]string) {
		if err := s.remember(FromMachine(t.Context(), machine), "token:ann", shown); err != nil {
			t.Fatal(err)
		}
	}
	recall := func(machine string) string {
		return must(s.recall(FromMachine(t.Context(), machine), "token:ann", "review"))
	}
	show("first", map[subject]string{"review": "old"})
	show("second", map[subject]string{"review": "new"})
	if first, third := recall("first"), recall("third"); first != "old" || third != "new" {
		t.Errorf("the first machine was shown %q, and a third one %q", first, third)
	}

	many := map[subject]string{}
	for i := range maxShown - 1 {
		many[subject(fmt.Sprint(i))] = "other"
	}
	show("first", many)
	if got := recall("first"); got != "new" {
		t.Errorf("past the limit, the first machine was shown %q, and not what the one remaining row says", got)
	}

	// A full disk keeps nobody from reading.
	must(s.db.Exec(t.Context(), `
		CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE USING ERRCODE = NEW.shown; END';
		CREATE TRIGGER fail BEFORE INSERT ON last_shown FOR EACH ROW EXECUTE FUNCTION fail()`))
	show("first", map[subject]string{"review": "disk_full"})
	show("first", map[subject]string{"review": "read_only_sql_transaction"})
}
