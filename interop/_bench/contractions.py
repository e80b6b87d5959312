"""The contractions that the suite `contract` times, with their sizes for each kind of device."""

from __future__ import annotations

from typing import NamedTuple


class Case(NamedTuple):
    """Sizes are written as `ij=8 k=4`: labels, and the size that each of them has."""

    name: str
    equation: str
    cpu_sizes: str
    gpu_sizes: str

    def shapes(self, on_gpu: bool) -> list[tuple[int, ...]]:
        entries = (self.gpu_sizes if on_gpu else self.cpu_sizes).split()
        pairs = (entry.split("=") for entry in entries)
        sizes = {label: int(size) for labels, size in pairs for label in labels}
        terms = self.equation.split("->")[0].split(",")
        return [tuple(sizes[label] for label in term) for term in terms]


GROUPS = {
    "dense": [
        Case("gemm", "ik,kj->ij", "ijk=1024", "ijk=8192"),
        Case("gemm, both transposed", "ki,jk->ij", "i=1000 j=900 k=1100", "i=8000 j=7000 k=9000"),
        Case(
            "attention scores", "bqhd,bkhd->bhqk", "b=2 h=8 qk=512 d=64", "b=8 h=32 qk=2048 d=128"
        ),
        Case(
            "attention values", "bhqk,bkhd->bqhd", "b=2 h=8 qk=512 d=64", "b=8 h=32 qk=2048 d=128"
        ),
        Case(
            "head projection",
            "bsd,hde->bhse",
            "b=4 s=256 d=768 h=12 e=64",
            "b=16 s=2048 d=4096 h=32 e=128",
        ),
        Case("triangle update", "ikc,jkc->ijc", "ijk=192 c=64", "ijk=768 c=128"),
        Case("coupled-cluster ladder", "abcd,cdij->abij", "abcd=48 ij=12", "abcd=144 ij=32"),
        Case("coupled-cluster ring", "akic,cbkj->abij", "abc=64 ijk=16", "abc=192 ijk=40"),
        Case(
            "perturbative triples", "dega,gfbc->abcdef", "abc=12 def=16 g=24", "abc=24 def=32 g=48"
        ),
        Case("index transform", "pqrs,ri->pqis", "pqrsi=56", "pqrsi=144"),
        Case("interleaved modes", "mhkn,ukvh->munv", "mnuv=32 hk=24", "mnuv=96 hk=64"),
    ],
    "skinny": [
        Case("matrix times vector", "ij,j->i", "ij=4096", "i=32768 j=16384"),
        Case("vector on a middle mode", "ijk,j->ik", "ijk=256", "ik=1024 j=512"),
        Case("many tiny products", "bij,bjk->bik", "b=200000 ijk=4", "b=16000000 ijk=4"),
        Case("many matrix-vector", "bij,bj->bi", "b=60000 ij=16", "b=2000000 ij=16"),
        Case("two-qubit gate", "aibjc,klij->akblc", "abc=128 ijkl=2", "abc=512 ijkl=2"),
        Case("colour transform", "nchw,dc->ndhw", "n=16 cd=3 hw=384", "n=256 cd=3 hw=768"),
        Case("exchange matrix", "prqs,rs->pq", "pqrs=60", "pqrs=160"),
        Case("short rows", "nc,nc->n", "n=4000000 c=2", "n=128000000 c=2"),
        Case("column dots", "nc,nc->c", "n=200000 c=64", "n=4000000 c=64"),
        Case("trace of a product", "ij,ji->", "ij=3000", "ij=16384"),
        Case("expert combine", "tkh,tk->th", "th=1024 k=8", "t=16384 k=8 h=4096"),
        Case("batched trace", "bii->b", "b=20000 i=24", "b=500000 i=24"),
    ],
    "network": [
        Case("low-rank update", "td,dr,re->te", "t=2048 de=1024 r=16", "t=32768 de=8192 r=16"),
        Case("bilinear form", "bi,oij,bj->bo", "b=512 o=32 ij=128", "b=8192 o=128 ij=512"),
        Case("tensor times Khatri-Rao", "ijk,jr,kr->ir", "ijk=200 r=32", "ijk=768 r=64"),
        Case("Tucker product", "abc,ia,jb,kc->ijk", "abc=32 ijk=200", "abc=128 ijk=768"),
        Case("four-index transform", "pi,qj,pqrs,rk,sl->ijkl", "pqrsijkl=44", "pqrsijkl=128"),
        Case(
            "matrix-product environment",
            "awb,asc,wstv,btd->cvd",
            "abcd=256 wv=5 st=2",
            "abcd=2048 wv=5 st=2",
        ),
        Case(
            "plaquette",
            "aije,bjkf,cklg,dlih->abcdefgh",
            "abcdefgh=5 ijkl=16",
            "abcdefgh=10 ijkl=48",
        ),
    ],
}
