def note_start(run: object, namespace: object, graph: object, graph_loop: object) -> None:
    pass


def note_new_input(run: object, namespace: object) -> None:
    pass
