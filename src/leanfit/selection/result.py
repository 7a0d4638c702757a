"""What the results of stability selection and of the knockoff filter share."""

from dataclasses import dataclass

import pandas as pd

from leanfit.data.design import Design, RowCountsMixin
from leanfit.fitting import display

_MIN_PRINTED_ROW_COUNT = 10


@dataclass(frozen=True, eq=False, repr=False)
class TermSelection(RowCountsMixin, display.Printable):
    design: Design
    table: pd.DataFrame  # one row for each term, with a boolean column `selected`

    @property
    def selected(self) -> list[str]:
        """The names of the selected terms, in the order of the formula."""
        return list(self.table.index[self.table["selected"]])

    def build_summary(
        self, name: str, sort_column: str, facts: list[str], notes: list[str]
    ) -> display.Summary:
        """With the selected terms and the next few, by `sort_column`."""
        table = self.table.sort_values(["selected", sort_column], ascending=False, kind="stable")
        table = table.head(max(len(self.selected) + 3, _MIN_PRINTED_ROW_COUNT))
        if len(table) < len(self.table):
            notes = [
                f"{len(table)} of {len(self.table):,} terms are shown; .table has all.",
                *notes,
            ]
        facts = [*display.describe_data(self.design), *facts]
        return display.Summary(display.format_title(name, self.design), facts, table, notes)
