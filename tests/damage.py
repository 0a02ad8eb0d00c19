"""What may have become of a file in a cache."""


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]


#: From a file's bytes and those of another of its kind.
DAMAGE = {
    "empty": lambda own, _: b"",
    "cut_short": lambda own, _: own[:-40],
    "zeroed": lambda own, _: own[: len(own) // 3] + bytes(len(own) // 3) + own[len(own) // 3 * 2 :],
    "first_byte": lambda own, _: flipped(own, 0),
    "one_bit": lambda own, _: flipped(own, len(own) // 2),
    "swapped": lambda _, other: other,
}
