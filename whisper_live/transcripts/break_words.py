# ruff: noqa: RUF001
"""The short words of each language that decide where a subtitle's line may end. The page is served these tables too."""

from typing import NamedTuple


class Grammar(NamedTuple):
    """Words in lower case, separated by spaces."""

    determiners: str
    """Articles, possessives and the like. No line ends with one."""
    prepositions: str
    """No line ends with one, and a line may well start with one."""
    conjunctions: str
    """These start a clause, as relative pronouns do, so they are the best words to start a line with."""
    before_verbs: str = ""
    """Subject pronouns, auxiliaries and negations, which stay with their verb if there is room."""
    numbers: str = ""
    """Like digits, these stay with the next word."""


_DANISH_AND_NORWEGIAN = Grammar(
    "en et ei den det de min mit mitt mine din dit ditt dine sin sit sitt sine hans hendes hennes vores vår deres",
    "af av efter etter for fra hos i med mellem mellom mod mot om over på til uden uten under ved",
    "at da eller fordi hvis hvor men når og som",
    "du er han har hun ikke jeg kan skal var vi vil",
)
GRAMMARS = {
    "en": Grammar(
        "a an the my your his her its our their this these those each every another any some no such whose",
        "about above across after against along amid among amongst around as at before behind below beneath beside "
        "besides between beyond by concerning despite down during except for from in inside into like near of off on "
        "onto out outside over past per regarding since than through throughout till to toward towards under "
        "underneath unlike until unto up upon versus via with within without",
        "although and because but how if nor or so that though unless what when whenever where whereas whether which "
        "while who whom why yet",
        "am are be been being can can't cannot could did didn't do does don't had has have he he's i i'd i'll i'm i've "
        "is it it's may might more most must not shall she she's should they they're very was we we're we've were will "
        "won't would you you're",
        "two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
        "eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million billion",
    ),
    "de": Grammar(
        "der die das des dem den ein eine einer eines einem einen kein keine keiner keines keinem keinen mein meine "
        "meiner meines meinem meinen dein deine deiner deines deinem deinen sein seine seiner seines seinem seinen "
        "ihr ihre ihrer ihres ihrem ihren unser unsere unserer unseres unserem unseren euer eure eurer eurem euren "
        "dies diese dieser dieses diesem diesen jede jeder jedes jedem jeden jene jener jenem jenen dessen deren",
        "ab als am an ans auf aufgrund aufs aus außer außerhalb bei beim bis durch durchs entlang für fürs gegen "
        "gegenüber gemäß hinter im in innerhalb ins laut mit nach neben ohne per pro seit statt trotz über um ums "
        "unter vom von vor während wegen wie zu zum zur zwischen",
        "aber bevor da damit dass denn doch falls indem nachdem ob obwohl oder sodass sondern sowie und was weil "
        "welche welcher welches wenn wer wo wobei",
        "du er ich man nicht sehr wir",
        "zwei drei vier fünf sechs sieben acht neun zehn elf zwölf zwanzig hundert tausend million millionen "
        "milliarde milliarden",
    ),
    "fr": Grammar(
        "le la les un une des ce cet cette ces mon ma mes ton ta tes son sa ses notre nos votre vos leur leurs chaque "
        "d'un d'une qu'un qu'une",
        "à après au aux avant avec chez contre dans de depuis dès du en entre jusqu'à jusqu'au malgré par parmi "
        "pendant pour sans selon sous sur vers",
        "car comme donc dont et lorsque mais ni ou où parce puisque qu'elle qu'il qu'ils qu'on quand que qui si",
        "a c'est elle elles est il ils j'ai je me ne nous on ont se sont te très tu vous",
        "deux trois quatre cinq six sept huit neuf dix vingt trente quarante cinquante soixante cent cents mille "
        "million millions milliard milliards",
    ),
    "es": Grammar(
        "el la los las lo un una unos unas mi mis tu tus su sus nuestro nuestra nuestros nuestras este esta estos "
        "estas ese esa esos esas cada",
        "a al ante bajo con contra de del desde durante en entre hacia hasta para por según sin sobre tras",
        "aunque como cuando donde e mientras ni o pero porque pues que quien si sino y",
        "es está fue ha había han he le les más me muy no nos se te yo",
        "dos tres cuatro cinco seis siete ocho nueve diez veinte treinta cien ciento mil millón millones",
    ),
    "pt": Grammar(
        "o a os as um uma uns umas meu minha meus minhas seu sua seus suas nosso nossa este esta esse essa cada",
        "à às ao aos após até com contra da das de desde do dos durante em entre na nas no nos num numa para pela "
        "pelas pelo pelos por sem sob sobre",
        "como e embora enquanto mas nem onde ou pois porque quando que quem se",
        "é ela ele eles está eu foi mais muito não são tem você",
        "dois duas três quatro cinco seis sete oito nove dez vinte trinta cem cento mil milhão milhões",
    ),
    "it": Grammar(
        "il lo la i gli le un uno una mio mia tuo tua suo sua suoi sue nostro nostra questo questa quel quella ogni",
        "a ad agli ai al alla alle allo con da dagli dai dal dalla dalle degli dei del della delle dello di fra in "
        "negli nei nel nella nelle nello per senza su sugli sui sul sulla sulle tra verso",
        "che come dove e ed ma mentre o perché quando se",
        "ci è ha hanno ho io mi molto non più si sono ti",
        "due tre quattro cinque sette otto nove dieci venti trenta cento mille mila milione milioni",
    ),
    "nl": Grammar(
        "de het een mijn jouw zijn haar ons onze hun deze dit elk elke geen",
        "aan achter bij door in met na naar naast om onder op over sinds te tegen tijdens tot tussen uit van voor "
        "zonder",
        "als dat die dus en hoewel maar of omdat terwijl toen waar want wat",
        "heeft hij ik is je niet we wij ze zij",
        "twee drie vier vijf zes zeven acht negen tien twintig honderd duizend miljoen",
    ),
    "sv": Grammar(
        "en ett den det de min mitt mina din ditt dina sin sitt sina hans hennes vår deras",
        "av efter från för genom hos i med mellan mot om på till under utan vid över",
        "att där eftersom eller men när och som",
        "du han har hon inte jag kan ska var vi är",
    ),
    "da": _DANISH_AND_NORWEGIAN,
    "no": _DANISH_AND_NORWEGIAN,
    "ro": Grammar("un o unui unei niște cel cea cei cele", "cu de despre din fără în între la pe pentru prin spre sub",
                  "care că când dacă dar iar sau să și", "a am au este nu se"),
    "pl": Grammar("ten ta mój moja jego jej ich nasz", "bez dla do ku między na nad o od po pod przed przez przy u w "
                  "we z za ze", "a aby albo ale bo czy gdy i jeśli która które który lub oraz że żeby", "jest nie"),
    "cs": Grammar("ten ta můj moje jeho její náš", "bez do k ke mezi na nad o od po pod pro před přes při s u v ve z "
                  "za ze", "a aby ale i když která které který nebo protože že"),
    "ru": Grammar("мой моя наш наша свой свою этот эта эти", "без в во для до за из к ко между на над о об от перед по "
                  "под после при про с со у через", "а где если и или как когда которая которые который но потому что "
                  "чтобы", "вы мы не он она они ты я"),
    "uk": Grammar("мій моя наш наша свій цей ця ці", "без в від для до з за із між на над перед під після по при про у "
                  "через", "а або але де і й коли та що щоб як яка який які якщо", "ви він вона вони ми не ти я"),
    "el": Grammar("ο η το οι τα τον την τη του της των τους τις ένας μια ένα", "από για με προς σε στα στη στην στις "
                  "στο στον στους χωρίς", "αλλά αν γιατί ή και όταν ότι που", "δεν θα να"),
    "hu": Grammar("a az egy", "", "aki amely ami de és ha hogy mert mint vagy", "nem"),
    "id": Grammar("para sang sebuah seorang", "dalam dari dengan di ke kepada oleh pada tentang untuk",
                  "atau bahwa dan jika karena tetapi yang", "akan sudah tidak"),
    "ar": Grammar("هذا هذه ذلك تلك كل", "إلى الى بعد بين تحت حتى حول خلال على عن عند فوق في قبل مع من منذ",
                  "أن أو إذا إن التي الذي ثم لأن لكن و", "قد كان لا لم لن"),
    "fa": Grammar("آن این هر یک", "از با بدون بر برای به تا در روی", "اگر اما چون که و ولی یا"),
    "he": Grammar("את כל", "אחרי אל בין בלי לפני מן עד על עם של", "אבל או אם אשר כאשר כי", "אני הוא היא לא"),
}  # fmt: skip
"""By language. Where the language is not known, the first one that fits the text best is taken."""

NAME_PARTICLES = "al bin da de del della der di du el ibn la le of van von"
"""These are a part of the name between two words with capitals, as in Ludwig van Beethoven."""
