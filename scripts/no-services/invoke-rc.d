#!/bin/sh
# scripts/need puts this directory first on the PATH of packages' install scripts.
# This stand-in starts, stops and restarts nothing.
exit 0
