"""From a built prompt to finished replies: the rows, the cache behind them, and the loop over both."""
