"""BOINC's calls for submitting jobs from afar, each translated into Minga's own."""
