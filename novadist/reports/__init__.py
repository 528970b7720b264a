"""Self-contained HTML reports of runs, sweeps and studies: their templates, plots and result files."""
