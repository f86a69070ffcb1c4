"""A table that is spread over the ranks: Polars works on each rank's rows, and MGI across them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import polars as pl
import pyarrow.parquet as pq

import mgi

Names = str | Sequence[str]


@dataclass(frozen=True)
class Frame:
    """This rank's rows. Every rank must make the same calls in the same order."""

    group: mgi.Group
    rows: pl.LazyFrame

    def filter(self, *conditions: pl.Expr) -> Frame:
        return Frame(self.group, self.rows.filter(*conditions))

    def select(self, *columns: str | pl.Expr, **named: str | pl.Expr) -> Frame:
        return Frame(self.group, self.rows.select(*columns, **named))

    def join(
        self,
        right: Frame,
        left_on: Names,
        right_on: Names,
        how: Literal["inner", "left", "semi", "anti"] = "inner",
    ) -> Frame:
        """`right` should be the smaller side. Its keys are left out of the result."""
        result = self.group.join(
            self.rows.collect(), right.rows.collect(), left_on=left_on, right_on=right_on, how=how
        )
        return Frame(self.group, pl.DataFrame(result).lazy())

    def group_by(self, *keys: str, **aggregates: str | tuple[str, str]) -> Frame:
        """Returns one row if there are no keys, and the distinct keys if no aggregates."""
        result = self.group.group_by(self.rows.collect(), by=keys, aggregates=aggregates)
        return Frame(self.group, pl.DataFrame(result).lazy())

    def scalar(self, column: str, function: str) -> pl.Expr:
        """A scalar subquery: one aggregate of all rows, as a constant on every rank."""
        row = self.select(column).group_by(value=(column, function)).rows.collect()
        return pl.lit(pl.DataFrame(self.group.all_gather(row))["value"]).first()

    def order_by(self, *keys: str, limit: int | None = None) -> pl.DataFrame:
        """Gives rank 0 the answer, and the others no rows. A key such as "-revenue" descends."""
        names = [key.removeprefix("-") for key in keys]
        descending = [key.startswith("-") for key in keys]

        def first(rows: pl.LazyFrame) -> pl.DataFrame:
            return (
                (rows.sort(names, descending=descending) if keys else rows)
                .slice(0, limit)
                .collect()
            )

        gathered = self.group.shuffle(first(self.rows), to=0)
        return first(pl.DataFrame(gathered).lazy())

    def collect(self) -> pl.DataFrame:
        """Gives rank 0 all rows, in no order."""
        return self.order_by()


def scan(group: mgi.Group, path: Path) -> Frame:
    """This rank's share of a Parquet file's row groups. Polars reads only the columns in use."""
    metadata = pq.read_metadata(path)
    sizes = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
    begin = len(sizes) * group.rank // group.size
    end = len(sizes) * (group.rank + 1) // group.size
    rows = pl.scan_parquet(path, glob=False).slice(sum(sizes[:begin]), sum(sizes[begin:end]))
    return Frame(group, rows)


class Tables:
    """The tables of TPC-H, from <folder>/<table>.parquet."""

    def __init__(self, group: mgi.Group, folder: Path) -> None:
        self.customer = scan(group, folder / "customer.parquet")
        self.lineitem = scan(group, folder / "lineitem.parquet")
        self.nation = scan(group, folder / "nation.parquet")
        self.orders = scan(group, folder / "orders.parquet")
        self.part = scan(group, folder / "part.parquet")
        self.partsupp = scan(group, folder / "partsupp.parquet")
        self.region = scan(group, folder / "region.parquet")
        self.supplier = scan(group, folder / "supplier.parquet")
