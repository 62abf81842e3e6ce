"""The command line: arguments, progress, plots and exit codes. All printing happens here."""
