"""What is learned from results: estimates, routes, tallies, reports and alarms."""
