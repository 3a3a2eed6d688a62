"""Finds the line of standard input that is nearest to a question: `python search.py QUESTION < lines.txt`."""

import sys

import corewise

model = corewise.Model("sentence-transformers/all-MiniLM-L6-v2")
lines = sys.stdin.read().splitlines()
print(lines[(model.embed(lines) @ model.embed(sys.argv[1])).argmax()])
