"""The API tab, which lists the latest API calls and can open each on the Config tab."""
