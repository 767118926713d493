"""The bus detector: rules on every frame, learnt from clean logs, with no DBC and no model."""
