import torch

from posefeed.geometry.subspaces import Subspace


class ClaimsMps(torch.Tensor):
    """Says that it is on an Apple GPU, and like one refuses float64, until it is copied to the host."""

    device = torch.device("mps")

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        assert not (isinstance(result, cls) and result.dtype is torch.float64)
        return result

    def cpu(self):
        return self.as_subclass(torch.Tensor)


def test_points_on_an_apple_gpu_are_solved_on_the_host(monkeypatch):
    move, sent_to = torch.Tensor.to, []

    def send(tensor, target):
        sent_to.append(str(target))
        return tensor if str(target) == "mps" else move(tensor, target)

    monkeypatch.setattr(torch.Tensor, "to", send)
    along_x = Subspace([0, 1], [0, 0, 0, 0], [[1, 0, 1, 0]], 1)
    points = torch.tensor([[5.0, 3], [5, -4]]).as_subclass(ClaimsMps)
    torch.testing.assert_close(along_x.distances(points).cpu(), torch.tensor([3.0, 4]))
    assert sent_to[-1] == "mps"
