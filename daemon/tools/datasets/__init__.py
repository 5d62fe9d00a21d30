"""Reading users' files of labelled requests, typed cases and outcomes."""
