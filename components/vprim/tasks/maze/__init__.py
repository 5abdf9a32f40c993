"""Maze navigation: is there a way from the start to the goal?"""
