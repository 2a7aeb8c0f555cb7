"""Pictures and the HTML report, drawn from answers alone."""
