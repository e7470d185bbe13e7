"""Execution back ends. They transfer states between tasks, independently of any statistic."""
