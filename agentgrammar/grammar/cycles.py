"""The strongly connected components of a graph, found without recursion."""

from collections.abc import Iterator, Sequence


def components(successors: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Each component after all those that it leads to (Tarjan's algorithm)."""
    finished = len(successors)  # above any place on the stack, so it never lowers a link
    lowest: dict[int, int] = {}
    stack: list[int] = []
    for root in range(len(successors)):
        if root in lowest:
            continue
        lowest[root] = 0
        stack.append(root)
        path = [(root, 0, iter(successors[root]))]
        while path:
            node, place, targets = path[-1]
            for target in targets:
                if target not in lowest:
                    lowest[target] = len(stack)
                    path.append((target, len(stack), iter(successors[target])))
                    stack.append(target)
                    break
                lowest[node] = min(lowest[node], lowest[target])
            else:
                path.pop()
                if lowest[node] == place:
                    members = stack[place:]
                    del stack[place:]
                    lowest.update(dict.fromkeys(members, finished))
                    yield members
                else:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[node])
