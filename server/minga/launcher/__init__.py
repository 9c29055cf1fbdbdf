"""The program that runs a plain app on a volunteer's host."""
