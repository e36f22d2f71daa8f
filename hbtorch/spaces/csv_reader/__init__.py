"""Reads CSV files: ``rows`` splits the text, ``columns`` parses cells, ``items`` builds a pool."""

from hbtorch.spaces.csv_reader.columns import CsvWarning
from hbtorch.spaces.csv_reader.items import ItemTable, read_pool, read_table
from hbtorch.spaces.csv_reader.rows import read_columns

__all__ = ["CsvWarning", "ItemTable", "read_columns", "read_pool", "read_table"]
