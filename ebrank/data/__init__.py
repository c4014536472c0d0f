"""Where a study's rows are kept: in memory, in working files, or on Dask."""
