"""Reading a table of any types: text, categories, dates and missing values."""

from jaxbound.io.data_files import read_table as read_table
