"""The command line: arguments, progress, plots and exit codes. All printing happens here."""

BAD_INPUT, INTERNAL_ERROR, INTERRUPTED = 2, 70, 130
INTERRUPTED_MESSAGE = "jaxbound: interrupted; no file was left half-written"
