"""How many samples run. As a script, it prints the tables of docs/ops/conformance.md."""

from collections import Counter
from typing import NamedTuple

from tests.conformance import database
from tests.conformance.differences import DIFFERENCES, differences_for
from tests.conformance.entries import ENTRIES


class Counts(NamedTuple):
    """By dtype, with the error cases under None; `skipped` is by difference."""

    total: Counter
    run: Counter
    skipped: dict


def count():
    counts = Counts(Counter(), Counter(), dict.fromkeys(DIFFERENCES, 0))
    for entry in ENTRIES:
        samples = [sample for dtype in database.DTYPES for sample in database.samples(entry, dtype)]
        for sample in [*samples, *database.error_cases(entry)]:
            counts.total[sample.dtype] += 1
            if differences := differences_for(sample):
                counts.skipped[differences[0]] += 1
            else:
                counts.run[sample.dtype] += 1
    return counts


def _table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines).replace(" --- ", "---")


def samples_table(counts):
    def row(label, dtypes):
        total, run = (sum(tally[dtype] for dtype in dtypes) for tally in counts[:2])
        return [label, f"{total:,}", f"{run:,}", f"{run / total:.1%}"]

    rows = [row(f"`{str(dtype).removeprefix('torch.')}`", [dtype]) for dtype in database.DTYPES]
    rows += [row("All samples", database.DTYPES), row("Error cases", [None])]
    return _table(["", "In PyTorch", "Run", "Share"], rows)


def differences_table(counts):
    rows = [
        [", ".join(f"`{entry}`" for entry in difference.entries.split()), difference.reason, str(n)]
        for difference, n in counts.skipped.items()
    ]
    return _table(["OpInfo entries", "Here", "Skipped"], rows)


if __name__ == "__main__":
    counted = count()
    print(len(ENTRIES), "entries\n", samples_table(counted), differences_table(counted), sep="\n")
