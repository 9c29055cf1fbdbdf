"""The scheduler call: feeder, planner and group commit."""
