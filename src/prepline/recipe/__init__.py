"""The steps as a scikit-learn transformer over frames."""

from prepline.recipe.transformer import Recipe, RecipeWarning

__all__ = ["Recipe", "RecipeWarning"]
