"""Text, JSON, plots and the HTML page, made from results alone."""
