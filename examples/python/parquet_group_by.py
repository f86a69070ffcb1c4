"""Parquet files to a grouped result. The files are streamed, so they need not fit in memory.

python parquet_group_by.py --by shop --sum cents sales/*.parquet
mgi run -n 4 -- python parquet_group_by.py --by shop --sum cents sales/*.parquet
"""

import argparse
import sys

import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq

import mgi


def main() -> None:
    parser = argparse.ArgumentParser(description="Count and sum the rows of each key, as CSV.")
    parser.add_argument("files", nargs="+", help="the same list on every rank")
    parser.add_argument("--by", action="append", required=True, help="a key; may be repeated")
    parser.add_argument("--sum", action="append", default=[], help="a column; may be repeated")
    arguments = parser.parse_args()

    with mgi.Group() as group:
        # A rank that gets no file still takes part, with a stream that has a schema and no rows.
        schema = pq.read_schema(arguments.files[0])
        files = ds.dataset(arguments.files[group.rank :: group.size], schema, format="parquet")
        columns = list(dict.fromkeys(arguments.by + arguments.sum))
        batches = files.scanner(columns=columns).to_reader()

        sums = {f"sum_{name}": (name, "sum") for name in arguments.sum}
        totals = group.group_by(batches, by=arguments.by, aggregates={"rows": "count", **sums})

        # Each rank has some of the keys. For a large result, write each part locally.
        everything = group.gather(totals)
        if group.rank == 0:
            table = pa.table(everything).sort_by([(key, "ascending") for key in arguments.by])
            pyarrow.csv.write_csv(table, sys.stdout.buffer)


if __name__ == "__main__":
    main()
