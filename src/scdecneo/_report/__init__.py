"""All prose about results, and the HTML report."""
