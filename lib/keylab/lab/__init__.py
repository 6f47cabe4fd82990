"""Check layouts, load them and take their figures.

`bench`, `under_load` and `compare` each run a `contest`, which has a folder for each stage:
`layouts` loads and calls them, `answers` checks them, `memory` and `timing` measure them, and
`hazards` proves them safe or finds a counterexample. For layouts that are functions, `repeats`
then runs what needs many calls on a few items: growth, histories and hazards.
"""
