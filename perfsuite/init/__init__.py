"""`perfsuite init`: plans the files that add perfsuite to a repository."""
