"""The front end on Ray: the same server in each replica, and `decide` over Ray Data."""
