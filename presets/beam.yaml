description: Follows four replies at once and keeps the likeliest. Slower, and the same every time.
do_sample: false
num_beams: 4
