package engine

type shortage struct{}
