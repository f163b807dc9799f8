"""All that exists only so that the files and pickles of earlier releases keep working."""
