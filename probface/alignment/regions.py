"""The landmarks of each part of a face, in the 68-point markup.

Left and right are the person's own: ``LEFT_EYE`` is on the right of an unmirrored picture.
"""

JAW = list(range(17))
RIGHT_BROW, LEFT_BROW = list(range(17, 22)), list(range(22, 27))
NOSE = list(range(27, 36))
RIGHT_EYE, LEFT_EYE = list(range(36, 42)), list(range(42, 48))
MOUTH, OUTER_LIPS, INNER_LIPS = list(range(48, 68)), list(range(48, 60)), list(range(60, 68))
# The pairs of points that meet when the eyes or the lips close.
OPENINGS = [(37, 41), (38, 40), (43, 47), (44, 46), (61, 67), (62, 66), (63, 65)]
