"""The commands around a run: check, doctor, export, watch, report, sweep and scale."""
