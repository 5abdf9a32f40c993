"""Pictures whose objects have attributes and relations: CLEVR, GQA and generated solids."""
