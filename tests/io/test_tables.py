"""Reading gene lists and tables in the dialects that spreadsheets, R and other tools write."""

import gzip
import io
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import SHARED_DIRECTORY, assert_same_comberons, run_comberons, to_dense

import scdecneo as sd
from scdecneo._comberons.inputs import resolve_network
from scdecneo._communication.known_pairs import resolve_pairs
from scdecneo._io import files
from scdecneo._io.names import GeneNames
from scdecneo._io.tables import read_genes, read_gmt, read_table


def split_rows(text):
    return [line.split(",") for line in text.splitlines()]


def quote_fields(text):
    return "".join(",".join(f'"{field}"' for field in row) + "\n" for row in split_rows(text))


def uppercase_header(text):
    header, body = text.split("\n", 1)
    return f"{header.upper()}\n{body}"


def encode_workbook(text, title_rows=()):
    buffer = io.BytesIO()
    pd.DataFrame([*title_rows, *split_rows(text)]).to_excel(buffer, header=False, index=False)
    return buffer.getvalue()


# Each converts comma-separated text to the content of a file, as text or bytes.
DIALECTS = {
    "csv": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title": lambda text: "Supplementary table 2\n\n" + text,
    "comment": lambda text: "# exported, by a script\n" + text,
    "empty_rows": lambda text: text.replace("\n", "\n\n") + ",\n",
    "spaces": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "quotes": quote_fields,
    "uppercase_header": uppercase_header,
    "trailing_separator": lambda text: text.replace("\n", ",\n"),
    "short_title": lambda text: "Receptors\n" + text,
    "title_with_commas": lambda text: "Table 2. Genes, by Müller; 2024\n\n" + text.replace(",", "\t"),
    "carriage_returns": lambda text: text.replace("\n", "\r"),
    "utf16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "cp1252": lambda text: ("# Müller’s list\n" + text).encode("cp1252"),
    "xlsx": encode_workbook,
    "xlsx_with_title": lambda text: encode_workbook(text, [["Supplementary table 2"], []]),
    "gzip": lambda text: gzip.compress(text.encode()),
}
SUFFIX_BY_DIALECT = {"xlsx": ".xlsx", "xlsx_with_title": ".xlsx", "gzip": ".gz"}


@pytest.fixture(params=DIALECTS)
def write_table(request, tmp_path):
    def write_in_dialect(text, name="table.csv"):
        content = DIALECTS[request.param](text)
        path = tmp_path / (name + SUFFIX_BY_DIALECT.get(request.param, ""))
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_in_dialect


def read_pair_rows(path):
    return read_table(path, [("ligand", "receptor")], "pair table").to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    ["KDR\nFLT1\nNA\n", "gene\nKDR\nFLT1\nNA\n", "rank,Gene symbol\n1,KDR\n2,FLT1\n3,NA\n", ",x\n1,KDR\n2,FLT1\n"],
)
def test_gene_lists_are_read_in_every_dialect(write_table, text):
    assert read_genes(write_table(text)) == ["KDR", "FLT1"]


@pytest.mark.parametrize(
    "text",
    [
        "ligand,receptor\nA,B\nC,D\nE,NA\n",
        "id,receptor,ligand\n1,B,A\n2,D,C\n",
        "A,B\nC,D\n",
        "ligand,receptor\n1,A,B\n2,C,D\n",
        "ligand,receptor,score\nfirst,A,B,1\nsecond,C,D,2\n",
    ],
)
def test_pair_tables_are_read_in_every_dialect(write_table, text):
    assert read_pair_rows(write_table(text)) == [["A", "B"], ["C", "D"]]


@pytest.mark.parametrize("header", ['"V1" "V2"', '"ligand" "receptor"', '"" "V1" "V2"'])
def test_space_separated_tables_with_row_numbers_from_r_are_read(tmp_path, header):
    (tmp_path / "table.txt").write_text(f'{header}\n"1" "A" "B"\n"2" "C" "D"\n')
    assert read_pair_rows(tmp_path / "table.txt")[-2:] == [["A", "B"], ["C", "D"]]
    (tmp_path / "genes.txt").write_text('"x"\n"1" "KDR"\n"2" "FLT1"\n')
    assert read_genes(tmp_path / "genes.txt") == ["KDR", "FLT1"]


@cache
def load_all_human_genes():
    names = sd.resources.gene_names()["symbol"].to_numpy()
    return GeneNames(names, names, names, "human")


def resolve_pair_names(source):
    """Return (ligand, receptor) for each pair whose genes are all known. Subunits are joined by "+"."""
    genes = load_all_human_genes()
    pairs = resolve_pairs(source, genes)
    return [
        ("+".join(genes.names[list(ligand_indices)]), "+".join(genes.names[list(receptor_indices)]))
        for ligand_indices, receptor_indices in zip(pairs.ligands, pairs.receptors, strict=True)
        if min(ligand_indices + receptor_indices) >= 0
    ]


PAIR_TABLES = {
    "cellchat": "ligand,receptor,ligand.symbol,receptor.symbol\n"
    'TGFB1,TGFbR1_R2,TGFB1,"TGFBR1, TGFBR2"\nVEGFA,KDR,VEGFA,KDR\n',
    "cellchat_1": "ligand,receptor,interaction_name_2\n"
    "TGFB1,TGFbR1_R2,TGFB1 - (TGFBR1+TGFBR2)\nVEGFA,KDR,VEGFA - VEGFR2\n",
    "omnipath": "source,target,genesymbol_intercell_source,genesymbol_intercell_target\n"
    "P01137,COMPLEX:P36897_P37173,TGFB1,COMPLEX:TGFBR1_TGFBR2\nP15692,P35968,VEGFA,KDR\n",
    "ramilowski": "Ligand.ApprovedSymbol\tReceptor.ApprovedSymbol\tPair.Evidence\nTGFB1\tTGFBR1_TGFBR2\tputative\n"
    "VEGFA\tKDR\tliterature supported\nACTB\tKDR\tEXCLUDED not ligand\n",
    "receptors_first": "TGFBR1_TGFBR2,TGFB1\nKDR,VEGFA\n",
    "custom_header": "Receptor protein,Ligand protein\nTGFBR1_TGFBR2,TGFB1\nKDR,VEGFA\n",
}


@pytest.mark.parametrize("layout", PAIR_TABLES)
def test_the_pair_table_layouts_of_other_tools_are_read(tmp_path, layout):
    (tmp_path / "pairs.txt").write_text(PAIR_TABLES[layout])
    assert resolve_pair_names(tmp_path / "pairs.txt") == [("TGFB1", "TGFBR1+TGFBR2"), ("VEGFA", "KDR")]


def test_real_files_of_other_tools_are_read():
    directory = SHARED_DIRECTORY / "formats"
    if not directory.exists():
        pytest.skip("../shared/formats does not exist, and the files of other tools are not part of the repository")
    genes = load_all_human_genes()
    for name in ("cellchatdb_v2_human_interaction.csv", "ramilowski2015_PairsLigRec.txt"):
        assert len(resolve_pair_names(directory / name)) >= 0.99 * len(resolve_pairs(directory / name, genes).ligands)
    assert len(resolve_pair_names(directory / "liana_mouseconsensus.csv")) > 300
    assert resolve_network(directory / "string_interactions_web_export.tsv", genes).edges.nnz > 300
    with pytest.raises(ValueError, match=r"protein ids.*STRING"):
        resolve_network(directory / "string_protein_links_detailed_mouse.txt", genes)


def test_protein_ids_are_rejected():
    pairs = pd.DataFrame({"partner_a": ["P15692", "P01137"], "partner_b": ["P35968", "TGFbeta receptor1"]})
    with pytest.raises(ValueError, match=r"protein ids.*CellPhoneDB"):
        resolve_pair_names(pairs)


def test_many_unknown_names_are_logged(analyzed_adata, read_log):
    names = ["KDR", "what", "is"]
    edges = pd.DataFrame({"preferredName_A": names, "preferredName_B": ["VEGFA", "this", "KDR"], "score": 1})
    gene_sets = {"set": edges["preferredName_A"]}
    homologs = edges.iloc[:, :2].set_axis(["symbol", "human_symbol"], axis=1)
    for resolve_names in (
        partial(resolve_network, edges, load_all_human_genes()),
        partial(resolve_pair_names, edges.iloc[:, [1, 0]]),
        partial(sd.tl.enrichment, analyzed_adata, gene_sets, copy=True),
        partial(sd.tl.compare_results, analyzed_adata, gene_sets, copy=True),
        partial(sd.pp.map_homologs, analyzed_adata, table=homologs, copy=True),
    ):
        resolve_names()
        assert "match no gene" in read_log()[0]


@pytest.mark.parametrize(
    "text",
    [
        "symbol,human_symbol,support\nKdr,KDR,NA\nTrp53,TP53,3\nLy6a,NA,1\n",
        "HGNC.symbol,MGI.symbol\nKDR,Kdr\nTP53,Trp53\nNA,Ly6a\n",
        "Gene stable ID,Gene name,Mouse gene stable ID,Mouse gene name\nG1,KDR,M1,Kdr\nG2,TP53,M2,Trp53\nG3,IL26,,\n",
        "Gene stable ID,Gene name,Human gene stable ID,Human gene name\nM1,Kdr,G1,KDR\nM2,Trp53,G2,TP53\nM3,Ly6a,,\n",
        "KDR,Kdr\nTP53,Trp53\n",
        "Kdr,KDR\nTrp53,TP53\n",
    ],
)
def test_homolog_tables_are_read_in_either_column_order(write_table, text):
    adata = AnnData(np.ones((1, 3)), var=pd.DataFrame(index=["Kdr", "Trp53", "Ly6a"]))
    sd.pp.map_homologs(adata, table=write_table(text))
    assert adata.var["human_symbol"].dropna().to_dict() == {"Kdr": "KDR", "Trp53": "TP53"}


@pytest.mark.parametrize(("name", "encode"), [("genes.txt", bytes), ("genes.txt.gz", gzip.compress)])
def test_a_file_above_the_size_limit_is_rejected(tmp_path, monkeypatch, name, encode):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    (tmp_path / name).write_bytes(encode(b"KDR\n" * 251))
    with pytest.raises(ValueError, match="the limit"):
        read_genes(tmp_path / name)


def test_gmt_files_are_read_in_every_dialect(write_table):
    table = read_gmt(write_table("ONE,FIRST,KDR,FLT1\nTWO,na,TEK\n"))
    assert table[["term", "genes"]].to_numpy().tolist() == [["ONE", ["KDR", "FLT1"]], ["TWO", ["TEK"]]]


@pytest.mark.parametrize("index_line", ["", "gene,,,\n"])
def test_decneo_tables_are_read_in_every_dialect(write_table, index_line):
    adata = sd.pp.from_decneo(write_table(f"batch,B1,B1,B2\ncell,x,y,x\n{index_line}KDR,1.5,,2\nNA,,,\n"))
    assert adata.obs["sample"].tolist() == ["B1", "B1", "B2"]
    assert adata.obs_names.is_unique
    assert adata.to_df().to_dict("list") == {"KDR": [1.5, 0, 2], "NA": [0, 0, 0]}


def test_decneo_tables_take_samples_from_a_batch_table(write_table):
    expression_path = write_table(",X,Y,Z\nKDR,1,,2\n")
    batches_path = write_table("batch,cell\nb2,Z\nb1,X\nb1,Y\n", "batches.csv")
    adata = sd.pp.from_decneo(expression_path, batches=batches_path)
    assert adata.obs["sample"].to_dict() == {"X": "b1", "Y": "b1", "Z": "b2"}


def test_decneo_frames_give_the_same_comberons(adata, analyzed_adata):
    columns = pd.MultiIndex.from_arrays([adata.obs["sample"], adata.obs_names], names=["batch", "cell"])
    table = pd.DataFrame(to_dense(adata.X).T, index=adata.var_names, columns=columns).replace(0, np.nan)
    is_target = (adata.obs["cell_type"] == "endothelial").to_numpy()
    converted = sd.pp.from_decneo(table.loc[:, is_target], table.loc[:, ~is_target].iloc[::-1], label="endothelial")
    assert_same_comberons(run_comberons(converted), analyzed_adata)


def test_gene_and_network_files_equal_their_values_in_memory(adata, tmp_path):
    genes = list(adata.var_names[:60])
    edges = sd.resources.network().iloc[::30]
    (tmp_path / "genes.txt").write_text(", ".join(genes))
    (tmp_path / "edges.tsv.gz").write_bytes(gzip.compress(edges.to_csv(sep=" ", index=False).encode()))
    from_files = run_comberons(adata.copy(), genes=tmp_path / "genes.txt", network=str(tmp_path / "edges.tsv.gz"))
    assert_same_comberons(from_files, run_comberons(adata, genes=genes, network=edges))


@pytest.mark.parametrize(
    ("content", "read_file", "message"),
    [
        (bytes(range(256)), read_genes, "not a text table"),
        (b"KDR,1\nFLT1,2\n", read_genes, "several columns"),
        (b"a,b,c\n1,2,3\n", read_pair_rows, "needs the columns"),
        (b",x,y,z\nKDR,1,2,3\n", sd.pp.from_decneo, "names no batches"),
        (b"batch,a,a\ncell,x,y\nKDR,1,high\n", sd.pp.from_decneo, "'high'"),
    ],
    ids=["binary", "several_columns", "unknown_columns", "no_batches", "non_numeric_value"],
)
def test_the_error_for_an_invalid_file_names_the_cause(tmp_path, content, read_file, message):
    (tmp_path / "file.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_file(tmp_path / "file.csv")
