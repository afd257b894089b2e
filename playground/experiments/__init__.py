"""The Experiments tab: a form for cases and variants, and views of the results."""
