"""A corpus from one run to the next: which rows are new, the topics that begin in them, trends and drift."""
