"""Why a run is not learning, worked out from its tables. No threshold here has a unit."""
