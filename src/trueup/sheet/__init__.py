"""The labelling sheet: rows to fill in, and reading them back after a spreadsheet had them.

Everything that reading needs is in two text cells of each row, so rows may be sorted, deleted
or shared out. ``trueup_id`` says which row of which table it is, whatever the table's order.
``trueup_ticket`` says in which round and role the row was drawn, and with what chance,
and ends in a checksum of both.
"""

from trueup.sheet.reading import SheetLabels, read_sheets
from trueup.sheet.tickets import LABEL, TICKET
from trueup.sheet.writing import make_sheet

__all__ = ["LABEL", "TICKET", "SheetLabels", "make_sheet", "read_sheets"]
