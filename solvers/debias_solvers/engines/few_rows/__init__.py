"""Models whose columns are tied together by only a few rows, beside bounds and disjoint groups."""
