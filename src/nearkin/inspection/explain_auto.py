"""Explains a self-tuning model, with the original values of its training rows and queries."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.array_types import Floats, Ints
from nearkin.auto.model import AutoModel
from nearkin.auto.training_data import build_raw_table, get_id_position, open_cached_source
from nearkin.auto.validation_summary import format_half_life
from nearkin.cleaning.leave_one_out import MetricSpace
from nearkin.errors import InputError
from nearkin.formatting import format_value, pluralize
from nearkin.inspection.block_values import list_displayed_blocks, read_preview_uris
from nearkin.inspection.column_comparison import ColumnDistributions, ComparedColumns
from nearkin.inspection.contributions import ContributionModel, create_auto_contributions
from nearkin.inspection.explain import Explainer, TrainingStatistics
from nearkin.inspection.explanation import Explanation, ExplanationList
from nearkin.inspection.model_view import AutoModelView
from nearkin.inspection.novelty import DistanceThreshold, NoveltyNote, are_new_levels_common
from nearkin.preprocessing.feature_table import FeatureTable
from nearkin.tables.matching import MISSING, UNSEEN
from nearkin.tables.number_parsing import is_missing_marker
from nearkin.tables.schema import ParsedTable


class _TableStatistics(TrainingStatistics):
    """Describes `model.dataset`. Its columns are the used ones: numeric, then categorical."""

    def __init__(self, model: AutoModel, threads: int | None) -> None:
        schema, groups = model.schema, model.dataset.groups
        self.table = table = model.parse_features(model.dataset.table.to_source()).table
        # A date's first number is its timestamp. The others are calendar features.
        numeric, self._numeric_indices = np.unique(schema.numeric_sources, return_index=True)
        has_calendar = len(numeric) < table.numbers.shape[1]
        numbers = table.numbers[:, self._numeric_indices] if has_calendar else table.numbers
        groups = None if groups is None else groups[model.reference_indices]
        metric = model.metric, model.p
        space = MetricSpace.from_embeddings(model.get_embeddings(), metric, threads)
        super().__init__(DistanceThreshold.from_space(space, groups), numbers, has_ranges=True)
        if model.time_order and self.ranges:  # Queries are expected to be later than every row.
            self.ranges.high[numeric == model.time_order.column_index] = np.inf
        self.source_columns: Ints = np.append(numeric, schema.category_sources).astype(np.int64)
        columns = [schema.columns[index] for index in self.source_columns]
        self.names = [column.name for column in columns]
        self.is_categorical = np.arange(len(columns)) >= len(numeric)
        # These parse labels to numbers, and an unseen label to NaN.
        self.is_ordinal = np.isin([column.role for column in columns], ["ordered", "boolean"])
        # A column in the distance keeps a positive importance, so that it is still compared.
        importances = np.maximum(model.importances, 1e-12 * model.variance_fractions)
        self.importances = importances[self.source_columns]
        sample = self.get_floats(table, self.sample_indices)
        self.distributions = ColumnDistributions.from_sample(sample, self.is_categorical)
        self.has_missing = np.append(np.isnan(numbers).any(0), (table.codes == MISSING).any(0))
        self.level_counts = [np.bincount(codes[codes >= 0]) for codes in table.codes.T]
        self.expects_new_levels = list(map(are_new_levels_common, self.level_counts))

    def get_floats(self, table: ParsedTable, row_indices: Ints) -> Floats:
        """Return rows of `table` with one float per column, and NaN for a missing value."""
        numbers, codes = table.numbers[row_indices], table.codes[row_indices]
        blocks = numbers[:, self._numeric_indices], np.where(codes == MISSING, np.nan, codes)
        return np.hstack(blocks, dtype=np.float64)


class _TableExplainer(Explainer[AutoModelView, _TableStatistics]):
    def __init__(
        self, model: AutoModel, X: Any, threads: int | None, row_indices: Ints | None = None
    ) -> None:
        """If `X` is the training rows at `row_indices`, they keep their out-of-fold scores."""
        view = AutoModelView(model, threads)
        source = open_cached_source(model.schema.open_source(X))
        features = model.parse_features(source, is_for_storage=True)
        encoded = model.encode_training_rows(features, row_indices, threads)
        super().__init__(view, encoded, model.target_name)
        # The numbers may be the caller's array, which may change before they are read.
        self._model, table = model, features.table
        self._parsed_queries = ParsedTable(table.numbers.copy(), table.codes, table.blocks)
        self._id_position = id_position = get_id_position(model.schema, model.dataset.table)
        self._raw_queries = build_raw_table(source, model.schema, None, features, id_position)
        # A block that is the only column would be the one reason for every prediction.
        self.has_fast_contributions = len(view.used_columns) > 1 or not table.blocks
        self.id_name = None if id_position is None else model.schema.columns[id_position].name
        self.half_life_text = format_half_life(model)

    def get_recency_weights(self, indices: Ints) -> Floats | None:
        weights = self._model.recency_weights
        return None if weights is None else weights[self._model.reference_indices[indices]]

    def get_id_values(self, indices: Ints) -> list[Any] | None:
        if self._id_position is None:
            return None
        row_indices = self._model.reference_indices[indices]
        return self._model.dataset.table.get_values(self._id_position, row_indices)

    def get_query_id(self, query: int) -> Any:
        if self._id_position is None:
            return None
        return self._raw_queries.get_values(self._id_position, np.array([query]))[0]

    def serialize_blocks(
        self, query: int, indices: Ints, with_previews: bool
    ) -> list[dict[str, Any]]:
        model, query_rows, blocks = self._model, np.array([query]), []
        table, rows = model.dataset.table, model.reference_indices[indices]
        for position in list_displayed_blocks(model):
            block: dict[str, Any] = {
                "name": model.schema.columns[position].name,
                "role": model.schema.columns[position].role,
                "query": self._raw_queries.get_values(position, query_rows)[0],
                "values": table.get_values(position, rows),
            }
            if with_previews:
                block["query_preview"] = read_preview_uris(self._raw_queries, position, query_rows)[
                    0
                ]
                block["previews"] = read_preview_uris(table, position, rows)
            blocks.append(block)
        return blocks

    def get_columns(self, query: int, indices: Ints) -> ComparedColumns:
        statistics, reference_indices = self._statistics, self._model.reference_indices
        return ComparedColumns(
            statistics.names,
            statistics.importances,
            statistics.is_categorical,
            statistics.distributions,
            self._get_query_floats(query),
            lambda rows: statistics.get_floats(statistics.table, reference_indices[rows]),
            lambda column: self._get_query_value(query, column),
            lambda column, rows: self._get_training_values(column, reference_indices[rows]),
        )

    def _create_value_notes(self, query: int) -> list[NoveltyNote]:
        statistics, notes = self._statistics, []
        is_missing, codes = np.isnan(self._get_query_floats(query)), self._parsed_queries.codes
        is_novel_by_column = {}
        for column in np.flatnonzero(is_missing & statistics.is_ordinal).tolist():
            value = self._get_query_value(query, column)
            if value is not None and not is_missing_marker(str(value)):
                is_novel_by_column[column] = True
        for index, code in enumerate(codes[query].tolist()):
            counts, column = (
                statistics.level_counts[index],
                len(is_missing) - codes.shape[1] + index,
            )
            # The schema may still list a level whose rows were removed.
            if code == UNSEEN or (code >= 0 and (code >= len(counts) or not counts[code])):
                is_novel_by_column[column] = not statistics.expects_new_levels[index]
        for column, is_novel in is_novel_by_column.items():
            name, value = statistics.names[column], self._get_query_value(query, column)
            text = f'{format_value(name)} is "{format_value(value)}", which no training row has.'
            notes.append(NoveltyNote(text, is_novel))
            is_missing[column] = False
        if len(columns := np.flatnonzero(is_missing & ~statistics.has_missing)):
            importances, other_count = statistics.importances[columns], len(columns) - 1
            name = format_value(statistics.names[columns[importances.argmax()]])
            verb = f"and {pluralize(other_count, 'other column')} are" if other_count else "is"
            text = f"{name} {verb} empty, as in no training row, so the model had to fill that in."
            notes.append(NoveltyNote(text, bool(importances.sum() > 0.5)))
        for block, stored_block in zip(
            self._parsed_queries.blocks, statistics.table.blocks, strict=True
        ):
            if block.codes[query] < 0 and stored_block.is_present.all():
                name = format_value(self._model.schema.columns[block.source_column].name)
                is_novel = bool(self._model.importances[block.source_column] > 0.5)
                notes.append(
                    NoveltyNote(f"{name} is empty or unreadable, as in no training row.", is_novel)
                )
        return notes

    def get_input_value(self, query: int, position: int) -> Any:
        spec = self._model.schema.columns[position]
        if spec.extractor:
            is_present = (
                self._get_query_features(np.array([query])).get_block(position).is_present[0]
            )
            return f"<{spec.role}>" if is_present else None
        return self._raw_queries.get_values(position, np.array([query]))[0]

    def _create_contribution_model(self) -> ContributionModel:
        return create_auto_contributions(self._model, self._view.threads)

    def _get_query_features(self, queries: Ints) -> FeatureTable:
        return FeatureTable.from_schema(self._model.schema, self._parsed_queries.take_rows(queries))

    def _compute_statistics(self) -> _TableStatistics:
        return _TableStatistics(self._model, self._view.threads)

    def _get_column_name(self, column: int) -> str:
        return self._statistics.names[column]

    def _get_query_floats(self, query: int) -> Floats:
        return self._statistics.get_floats(self._parsed_queries, np.array([query]))[0]

    def _get_query_value(self, query: int, column: int) -> Any:
        position = self._statistics.source_columns[column]
        return self._raw_queries.get_values(position, np.array([query]))[0]

    def _get_training_values(self, column: int, row_indices: Ints) -> list[Any]:
        position = self._statistics.source_columns[column]
        return self._model.dataset.table.get_values(position, row_indices)


def explain_predictions(model: AutoModel, X: Any, threads: int | None = None) -> ExplanationList:
    """Predict the rows of the table `X`, and return an explanation for each."""
    return _TableExplainer(model, X, threads).explain()


def explain_training_rows(
    model: AutoModel, row_indices: Ints, threads: int | None = None
) -> ExplanationList:
    """Explain a few rows of `model.dataset`, with them and their groups left out of the vote."""
    row_indices, groups = np.asarray(row_indices), model.dataset.groups
    units = np.arange(len(model.dataset)) if groups is None else groups
    # Groups may be few and large, so each is left out only for its own rows.
    batch_ids = np.zeros(len(row_indices)) if groups is None else groups[row_indices]
    explanations: dict[int, Explanation] = {}
    for batch_id in np.unique(batch_ids):
        positions = np.flatnonzero(batch_ids == batch_id)
        batch = row_indices[positions]
        remaining = np.flatnonzero(~np.isin(units[model.reference_indices], units[batch]))
        if not len(remaining):
            raise InputError("No training row is left to explain these rows with. Pick fewer.")
        reduced_model = replace(
            model,
            k=min(model.k, len(remaining)),
            reference_indices=model.reference_indices[remaining],
            index=model.build_index(model.get_embeddings(remaining)),
            trends=model.trends[remaining],
        )
        source = model.dataset.table.to_source(batch)
        results = _TableExplainer(reduced_model, source, threads, batch).explain()
        explanations.update(zip(positions.tolist(), results, strict=True))
    return ExplanationList(explanations[position] for position in range(len(row_indices)))
