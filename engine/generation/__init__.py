"""From a request to its events: the checks at intake, the scheduler, and the strategies that it steps."""
