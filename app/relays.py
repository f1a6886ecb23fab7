from callboard.client import Board


def facilities(board: Board) -> dict[type, object]:
    return {}
