"""Run clients in every order that Redis could see."""
