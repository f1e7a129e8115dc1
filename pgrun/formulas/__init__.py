"""The methods' formulas, as pure functions. Arrays are time-major: [step, episode]."""
