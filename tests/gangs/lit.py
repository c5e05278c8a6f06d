"""A Lightning script for two machines with two devices each, which knows nothing of Allot."""

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, _index):
        return torch.nn.functional.mse_loss(self.layer(batch), batch.sum(1, keepdim=True))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_end(self):
        places = self.all_gather(torch.tensor([self.global_rank, self.trainer.node_rank, self.local_rank])).tolist()
        assert places == [[0, 0, 0], [1, 0, 1], [2, 1, 0], [3, 1, 1]], places
        assert torch.allclose(self.layer.weight, torch.ones_like(self.layer.weight), atol=0.01), self.layer.weight
        self.print(f"Lightning trained one model on {self.trainer.world_size} ranks")


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
trainer = lightning.Trainer(devices=2, num_nodes=2, strategy="ddp", max_epochs=1, **quiet)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(6400, 4), batch_size=16))
