from pytorch_lightning import Trainer


def bare_trainer(**options):
    """A CPU Trainer that prints and writes nothing."""
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(
        **{"accelerator": "cpu", "logger": False, "enable_checkpointing": False} | quiet | options
    )
